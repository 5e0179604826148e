//! The calls whose answer does not depend on their arguments: options that are accepted, and what is not supported.
//!
//! Every call that returns a status is listed here or implemented elsewhere. The stub in `ort-sys` would not do: its
//! errors do not name the call, and it reports success for some, such as `SetOptimizedModelFilePath`, that do nothing.

use ort::sys::{OrtApi, OrtStatusPtr};

use crate::error::Error;

trait Answer {
    fn status() -> OrtStatusPtr;
}

/// The type of an entry in the table.
trait Entry {
    /// A function of this type that always gives the same answer.
    fn always<A: Answer>() -> Self;
}

/// Implements `Entry` for functions with these arguments, and with every smaller number of them.
macro_rules! entries {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Entry for unsafe extern "system" fn($first, $($rest),*) -> OrtStatusPtr {
            fn always<A: Answer>() -> Self {
                extern "system" fn entry<A: Answer, $first, $($rest),*>(_: $first, $(_: $rest),*) -> OrtStatusPtr {
                    A::status()
                }
                entry::<A, $first, $($rest),*>
            }
        }
        entries!($($rest)*);
    };
}

entries!(T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12);

struct Success;

impl Answer for Success {
    fn status() -> OrtStatusPtr {
        OrtStatusPtr::default()
    }
}

macro_rules! accept {
    ($api:ident: $($call:ident)*) => {
        $($api.$call = Entry::always::<Success>();)*
    };
}

macro_rules! refuse {
    ($api:ident: $($call:ident)*) => {$({
        struct Refusal;
        impl Answer for Refusal {
            fn status() -> OrtStatusPtr {
                refusal(stringify!($call))
            }
        }
        $api.$call = Entry::always::<Refusal>();
    })*};
}

fn refusal(call: &str) -> OrtStatusPtr {
    Error::unsupported("this call").into_status(call)
}

pub fn install(api: &mut OrtApi) {
    // None of these can change a model's answer.
    accept! { api:
        // Logs and telemetry.
        EnableTelemetryEvents DisableTelemetryEvents UpdateEnvWithCustomLogLevel SetSessionLogId
        SetSessionLogVerbosityLevel SetSessionLogSeverityLevel SetUserLoggingFunction
        // Threads.
        SetSessionExecutionMode SetIntraOpNumThreads SetInterOpNumThreads DisablePerSessionThreads
        SetGlobalIntraOpNumThreads SetGlobalInterOpNumThreads SetGlobalSpinControl SetGlobalIntraOpThreadAffinity
        SessionOptionsSetCustomCreateThreadFn SessionOptionsSetCustomThreadCreationOptions
        SessionOptionsSetCustomJoinThreadFn SetGlobalCustomCreateThreadFn SetGlobalCustomThreadCreationOptions
        SetGlobalCustomJoinThreadFn
        // Memory, rewrites and the choice of a device.
        EnableMemPattern DisableMemPattern EnableCpuMemArena DisableCpuMemArena SetSessionGraphOptimizationLevel
        SetGlobalDenormalAsZero SessionOptionsSetEpSelectionPolicy SetEpDynamicOptions
        // What is so already: results are deterministic, nothing is profiled, and a run ends with its outputs on the host.
        SetDeterministicCompute DisableProfiling RunOptionsDisableProfiling SynchronizeBoundInputs
        SynchronizeBoundOutputs
        // The list is a constant.
        ReleaseAvailableProviders
    }

    refuse! { api:
        AddCustomOpDomain AddExternalInitializers AddExternalInitializersFromMemory AddFreeDimensionOverride
        AddInitializer AllocatorGetStats CastTypeInfoToMapTypeInfo CastTypeInfoToOptionalTypeInfo
        CastTypeInfoToSequenceTypeInfo CopyKernelInfo CopyTensors CreateAndRegisterAllocator
        CreateAndRegisterAllocatorV2 CreateArenaCfg CreateArenaCfgV2 CreateCANNProviderOptions CreateCUDAProviderOptions
        CreateCpuMemoryInfo CreateCustomOpDomain CreateDnnlProviderOptions CreateEnvWithOptions
        CreateExternalInitializerInfo CreateLoraAdapter CreateLoraAdapterFromArray CreateMemoryInfo_V2 CreateOp
        CreateOpAttr CreateOpaqueValue CreateROCMProviderOptions CreateSharedAllocator CreateSparseTensorAsOrtValue
        CreateSparseTensorWithValuesAsOrtValue CreateSyncStreamForEpDevice CreateTensorRTProviderOptions
        CreateTensorWithDataAndDeleterAsOrtValue CreateValue CustomOpDomain_Add
        DeviceEpIncompatibilityDetails_GetErrorCode DeviceEpIncompatibilityDetails_GetNotes
        DeviceEpIncompatibilityDetails_GetReasonsBitmask EnableOrtCustomOps EnableProfiling EpAssignedNode_GetDomain
        EpAssignedNode_GetName EpAssignedNode_GetOperatorType EpAssignedSubgraph_GetEpName EpAssignedSubgraph_GetNodes
        FillSparseTensorBlockSparse FillSparseTensorCoo FillSparseTensorCsr FillStringTensor FillStringTensorElement
        GetBoundOutputNames GetCANNProviderOptionsAsString GetCUDAProviderOptionsAsString GetCUDAProviderOptionsByName
        GetCompatibilityInfoFromModel GetCompatibilityInfoFromModelBytes GetCurrentGpuDeviceId GetDenotationFromTypeInfo
        GetDnnlProviderOptionsAsString GetExecutionProviderApi GetHardwareDeviceEpIncompatibilityDetails
        GetHardwareDevices GetMapKeyType GetMapValueType GetMemPatternEnabled GetModelCompatibilityForEpDevices
        GetNumHardwareDevices GetOpaqueValue GetOptionalContainedTypeInfo GetROCMProviderOptionsAsString
        GetResizedStringTensorElementBuffer GetSequenceElementType GetSessionConfigEntry GetSessionExecutionMode
        GetSessionOptionsConfigEntries GetSharedAllocator GetSparseTensorFormat GetSparseTensorIndices
        GetSparseTensorIndicesTypeShape GetSparseTensorValues GetSparseTensorValuesTypeAndShape GetStringTensorContent
        GetStringTensorDataLength GetStringTensorElement GetStringTensorElementLength GetTensorData
        GetTensorRTProviderOptionsAsString GetTensorRTProviderOptionsByName GetTensorShapeElementCount GetValue
        GetValueCount GetValueInfoName GetValueInfoTypeInfo GetValueType Graph_GetGraphView Graph_GetInitializers
        Graph_GetInputs Graph_GetModelMetadata Graph_GetModelPath Graph_GetName Graph_GetNodes Graph_GetNumInitializers
        Graph_GetNumInputs Graph_GetNumNodes Graph_GetNumOperatorSets Graph_GetNumOutputs Graph_GetOnnxIRVersion
        Graph_GetOperatorSets Graph_GetOutputs Graph_GetParentNode HasSessionConfigEntry HasValue InvokeOp
        IsSparseTensor KernelContext_GetAllocator KernelContext_GetGPUComputeStream KernelContext_GetInput
        KernelContext_GetInputCount KernelContext_GetLogger KernelContext_GetOutput KernelContext_GetOutputCount
        KernelContext_GetPreallocatedOutput KernelContext_GetResource KernelContext_GetScratchBuffer
        KernelContext_GetSyncStream KernelContext_ParallelFor KernelInfoGetAllocator KernelInfoGetAttributeArray_float
        KernelInfoGetAttributeArray_int64 KernelInfoGetAttributeArray_string KernelInfoGetAttribute_float
        KernelInfoGetAttribute_int64 KernelInfoGetAttribute_string KernelInfoGetAttribute_tensor
        KernelInfoGetConstantInput_tensor KernelInfo_GetConfigEntries KernelInfo_GetInputCount KernelInfo_GetInputName
        KernelInfo_GetInputTypeInfo KernelInfo_GetLogger KernelInfo_GetNodeName KernelInfo_GetOperatorDomain
        KernelInfo_GetOperatorSinceVersion KernelInfo_GetOperatorType KernelInfo_GetOutputCount KernelInfo_GetOutputName
        KernelInfo_GetOutputTypeInfo Logger_GetLoggingSeverityLevel Logger_LogMessage Node_GetAttributeByName
        Node_GetAttributes Node_GetDomain Node_GetEpName Node_GetGraph Node_GetId Node_GetImplicitInputs Node_GetInputs
        Node_GetName Node_GetNumAttributes Node_GetNumImplicitInputs Node_GetNumInputs Node_GetNumOutputs
        Node_GetNumSubgraphs Node_GetOperatorType Node_GetOutputs Node_GetSinceVersion Node_GetSubgraphs OpAttr_GetName
        OpAttr_GetTensorAttributeAsOrtValue OpAttr_GetType ReadOpAttr RegisterAllocator RegisterCustomOpsLibrary
        RegisterCustomOpsLibrary_V2 RegisterCustomOpsUsingFunction RegisterExecutionProviderLibrary
        ReleaseSharedAllocator RunOptionsAddActiveLoraAdapter RunOptionsEnableProfiling SessionEndProfiling
        SessionGetEpDeviceForInputs SessionGetEpDeviceForOutputs SessionGetOverridableInitializerName
        SessionGetOverridableInitializerTypeInfo SessionGetProfilingStartTimeNs SessionOptionsAppendExecutionProvider
        SessionOptionsAppendExecutionProvider_CANN SessionOptionsAppendExecutionProvider_CUDA
        SessionOptionsAppendExecutionProvider_CUDA_V2 SessionOptionsAppendExecutionProvider_Dnnl
        SessionOptionsAppendExecutionProvider_MIGraphX SessionOptionsAppendExecutionProvider_OpenVINO
        SessionOptionsAppendExecutionProvider_OpenVINO_V2 SessionOptionsAppendExecutionProvider_ROCM
        SessionOptionsAppendExecutionProvider_TensorRT SessionOptionsAppendExecutionProvider_TensorRT_V2
        SessionOptionsAppendExecutionProvider_V2 SessionOptionsAppendExecutionProvider_VitisAI
        SessionOptionsSetEpContextDataReadFunc SessionOptionsSetEpSelectionPolicyDelegate
        SessionOptionsSetWeightlessSourceModelBuffer SessionReleaseCapturedGraph Session_GetEpGraphAssignmentInfo
        SetCurrentGpuDeviceId SetLanguageProjection SetOptimizedModelFilePath SetPerSessionThreadPoolCallbacks
        ShapeInferContext_GetAttribute ShapeInferContext_GetInputCount ShapeInferContext_GetInputTypeShape
        ShapeInferContext_SetOutputTypeShape UnregisterAllocator UnregisterExecutionProviderLibrary
        UpdateCANNProviderOptions UpdateCUDAProviderOptions UpdateCUDAProviderOptionsWithValue UpdateDnnlProviderOptions
        UpdateROCMProviderOptions UpdateTensorRTProviderOptions UpdateTensorRTProviderOptionsWithValue
        UseBlockSparseIndices UseCooIndices UseCsrIndices ValueInfo_GetExternalInitializerInfo
        ValueInfo_GetInitializerValue ValueInfo_GetValueConsumers ValueInfo_GetValueNumConsumers
        ValueInfo_GetValueProducer ValueInfo_IsConstantInitializer ValueInfo_IsFromOuterScope ValueInfo_IsGraphOutput
        ValueInfo_IsOptionalGraphInput ValueInfo_IsRequiredGraphInput
    }
}
